// The entry of a report: a plan that is in the file itself, read-only.

import { adviceTable } from "./advice.js";
import { h } from "./dom.js";
import { frontier } from "./frontier.js";
import { PlanModel } from "./model.js";
import { masthead } from "./parts.js";
import { planView } from "./plan-view.js";

const { view, advice, comparison } = JSON.parse(document.getElementById("report-data").textContent);
const model = new PlanModel(view);
const panels = { advice: adviceTable(advice), frontier: frontier(comparison, model) };
document.body.append(masthead(null, h("span.soft", "Report")), h("main", planView(model, panels)));
