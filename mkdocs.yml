site_name: cotd
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - usage.md
  - viewer.md
  - parts.md
  - outcomes.md
  - formats.md
  - wearables.md
  - hospital-tables.md
  - model.md
  - reasons.md
  - early-warning.md
  - checking.md
  - treatments.md
  - large-cohorts.md
  - other-sites.md
  - Fitting across hospitals: federation.md
  - Tutorials: [tutorials/icu.md, tutorials/hospital.md, tutorials/glucose.md, tutorials/activity.md, tutorials/ecg.md, tutorials/treatments.md]
  - benchmarks.md
  - paper.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
