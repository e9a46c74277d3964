"""Charts of predictions against their labels, for each task."""

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from cotd.data.style import CATEGORIES
from cotd.evaluation.outcomes import ClassOutcomes, Outcomes, SurvivalOutcomes
from cotd.evaluation.survival_metrics import KaplanMeier, assign_risk_groups
from cotd.viewer.charts import Chart, build_chart, build_curve, escape_markup, round_for_json
from cotd.viewer.scores import format_threshold
from cotd.viewer.tasks import SurvivalTask, Task
from cotd.viewer.wording import format_classes

CALIBRATION_BINS, MAX_CLASSES, TIME_POINTS = 10, 20, 200
DIAGONAL_STYLE = {"mode": "lines", "line": {"color": "#999", "dash": "dot"}, "showlegend": False}
HEATMAP_STYLE = {"colorscale": [[0, "#fff"], [1, "#56B4E9"]], "showscale": False}


def build_performance_charts(outcomes: Outcomes, task: Task) -> dict[str, Chart]:
    if isinstance(outcomes, ClassOutcomes):
        return _build_class_charts(outcomes, task)
    if isinstance(outcomes, SurvivalOutcomes):
        assert isinstance(task, SurvivalTask)
        return _build_survival_charts(outcomes, task.time_title)
    return _build_value_charts(outcomes, escape_markup(task.outcome))


def _build_class_charts(outcomes: ClassOutcomes, task: Task) -> dict[str, Chart]:
    classes, count = format_classes(outcomes.classes), len(outcomes.classes)
    roc, recalls, calibration = [], [], []
    positive_index = outcomes.positive_index
    for index in range(min(count, MAX_CLASSES)) if positive_index is None else [positive_index]:
        positive, risk = outcomes.truth == index, outcomes.probabilities[:, index]
        if positive.any() and not positive.all():
            name = classes[index]
            roc.append(build_curve(roc_curve(positive, risk), name))
            recalls.append(build_curve(precision_recall_curve(positive, risk)[1::-1], name))
            points = calibration_curve(positive, risk, n_bins=CALIBRATION_BINS, strategy="quantile")
            calibration.append(build_curve(points[::-1], name, "lines+markers"))
    table = confusion_matrix(outcomes.truth, outcomes.predicted, labels=range(count))
    names = [escape_markup(name) for name in classes]
    cells = {"x": names, "y": names, "z": table.tolist()}
    heatmap = {"type": "heatmap", "texttemplate": "%{z}", **cells, **HEATMAP_STYLE}
    outcome, rule = escape_markup(task.outcome), "for the most probable class"
    if positive_index is not None:
        rule = format_threshold(task.model.threshold_)
    axes = f"Predicted {outcome}", f"Observed {outcome}"
    confusion = build_chart([heatmap], *axes, f"Confusion matrix, {rule}")
    confusion["layout"]["xaxis"]["type"] = "category"
    confusion["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    axis_limit = max((max(curve["x"] + curve["y"]) for curve in calibration), default=1)
    for traces, limit in ((roc, 1), (calibration, axis_limit)):
        traces.append({"x": [0, limit], "y": [0, limit], **DIAGONAL_STYLE})
    return {
        "roc": build_chart(roc, "1 - specificity", "Sensitivity", "ROC curve"),
        "precision-recall": build_chart(
            recalls, "Sensitivity", "Positive predictive value", "Precision-recall curve"
        ),
        "calibration": build_chart(
            calibration, "Predicted probability", "Observed rate", "Calibration, by decile"
        ),
        "confusion": confusion,
    }


def _build_value_charts(outcomes: Outcomes, outcome: str) -> dict[str, Chart]:
    outcomes = outcomes[np.argsort(outcomes.predictions[:, 0])]
    (predicted, lower, upper), truth = outcomes.predictions.T, outcomes.truth
    ends = round_for_json(predicted[[0, -1]])
    traces = [build_curve((predicted, truth), "cases", "markers")]
    for limit in (lower, upper):
        style = {"line": {"color": CATEGORIES[1]}, "showlegend": limit is lower}
        traces.append(build_curve((predicted, limit), "90% interval") | style)
    traces.append({"x": ends, "y": ends, **DIAGONAL_STYLE})
    counts, edges = np.histogram(truth - predicted, "sturges")
    bars = {"type": "bar", "x": round_for_json((edges[1:] + edges[:-1]) / 2), "y": counts.tolist()}
    axes = f"Predicted {outcome}", f"Observed {outcome}"
    return {
        "predicted": build_chart(traces, *axes, "Observed against predicted"),
        "errors": build_chart([bars], "Observed minus predicted", "Cases", "Errors"),
    }


def _build_survival_charts(outcomes: SurvivalOutcomes, time_title: str) -> dict[str, Chart]:
    groups, traces = assign_risk_groups(outcomes.predictions[:, 0]), []
    for group in range(groups.max() + 1):
        members, name = outcomes[groups == group], f"risk group {group + 1}"
        times = np.linspace(0, members.truth[:, 0].max(), TIME_POINTS)
        observed = KaplanMeier(members.truth, times).estimate_survival(np.ones(len(members.truth)))
        line = {"color": CATEGORIES[group], "shape": "hv"}
        traces.append(build_curve((times, 100 * observed), name) | {"line": line})
        if len(outcomes.times):
            points = outcomes.times, 100 * members.predictions[:, 1:].mean(0)
            style = {"marker": {"color": CATEGORIES[group]}, "showlegend": False}
            traces.append(build_curve(points, f"{name}, predicted", "markers") | style)
    title = "Kaplan-Meier (lines) and predicted (points)"
    return {"survival": build_chart(traces, time_title, "Event-free (%)", title)}
