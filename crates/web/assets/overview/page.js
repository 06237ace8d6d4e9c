// Nodes, the quorum, throughput, and what is wrong.

import { ask, session } from "../lib/api.js";
import { addPoint, chart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { NONE, bytes, number, rounded, sum } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, figures, heading, notice, prose, section, table } from "../lib/parts.js";
import { noTopics } from "../topics/list.js";

const GRAVE = ["quorum", "node_down", "unreachable", "offline", "disk"];
const TONES = { leader: "info", silent: "bad", learner: "warn" };

// Kept while the tab is open.
const rates = [];

function throughput(page) {
  let before;
  const measure = async (signal) => {
    const now = { counters: await ask("cluster/traffic", {}, signal), at: performance.now() };
    // A counter falls when its node restarts or a topic is deleted.
    const gain = (name) => Object.entries(now.counters).map(([id, it]) => Math.max(it[name] - (before.counters[id] ?? it)[name], 0));
    const rate = (name) => [name, Number(sum(gain(name))) / ((now.at - before.at) / 1000)];
    if (before) addPoint(rates, Object.fromEntries(["bytes_in", "bytes_out", "records_in"].map(rate)));
    before = now;
    return rates;
  };
  const show = () => h("div.columns",
    chart("Throughput", rates, { bytes_in: "In", bytes_out: "Out" }, (value) => `${bytes(value)}/s`, 1024),
    chart("Records", rates, { records_in: "In" }, (value) => `${rounded(value)}/s`));
  return live(page, measure, show, { everyMs: 1000 });
}

function summary([{ brokers, quorum }, all]) {
  const topics = all.filter((topic) => !topic.internal);
  return [
    figures({
      "Brokers up": `${brokers.filter((broker) => broker.state === "up").length} of ${brokers.length}`,
      "Controllers led by": quorum ? `Node ${quorum.leader}` : NONE,
      Topics: number(topics.length),
      Partitions: number(sum(topics.map((topic) => topic.partition_count))),
      "Stored, with copies": bytes(brokers.some((broker) => broker.disk) ? Number(sum(brokers.map((broker) => broker.disk?.stored))) : null),
    }),
    topics.length === 0 && noTopics(),
  ];
}

function nodes([{ brokers, quorum }]) {
  const ids = [...new Set([...brokers, ...(quorum?.voters ?? [])].map((node) => node.id))].sort((a, b) => a - b);
  const rows = ids.map((id) => ({ id, ...brokers.find((it) => it.id === id), voter: quorum?.voters.find((it) => it.id === id) }));
  const free = ({ disk }) => (disk?.total ? [h("meter", { "aria-label": "Disk in use", max: disk.total, value: disk.total - disk.usable }), `${bytes(disk.usable)} free`] : NONE);
  return [
    !quorum && notice("warn", prose(`No controller is known to lead${session.is_secured ? ", or you may not describe the cluster" : ""}. This table may be out of date.`)),
    table("Nodes", [
      ["Node", (node) => [h("strong", node.id), node.id === session.node && h("span.faint", " (this one)")]],
      ["Broker", ({ state }) => (state ? badge(state === "fenced" ? "down" : state, state === "up" ? "good" : "bad") : NONE)],
      ["Controller", ({ voter }) => (voter ? [badge(voter.state, TONES[voter.state]), voter.lag > 0 && ` ${number(voter.lag)} behind`] : NONE)],
      ["Address", (node) => node.address ?? node.voter.address, "mono"],
      brokers.some((broker) => broker.rack) && ["Rack", (node) => node.rack ?? NONE],
      ["Leads", (node) => number(node.leads), "number"],
      ["Holds", (node) => number(node.holds), "number"],
      ["Stored", (node) => bytes(node.disk?.stored), "number"],
      ["Disk", free],
    ], rows),
    h("small.faint", "The partitions that a node leads and holds include those of Ottla's own topics."),
  ];
}

function findings(all) {
  const one = ({ kind, problem, remedy }) => notice(GRAVE.includes(kind) ? "bad" : "warn", h("strong", problem), prose(remedy));
  return all.length ? all.map(one) : notice("good", prose("Nothing is wrong."));
}

export function overviewPage(page) {
  let asking;
  const load = (signal) => (asking ??= Promise.all([ask("cluster", {}, signal), ask("topics", {}, signal)]).finally(() => (asking = null)));
  // The doctor asks about every partition, which would hold the tables up.
  const examine = (signal) => Promise.allSettled([asking]).then(() => ask("cluster/findings", {}, signal));
  return [
    heading("Overview"),
    live(page, load, summary, { everyMs: 2000 }),
    throughput(page),
    section("Nodes"),
    live(page, load, nodes, { everyMs: 2000 }),
    section("Health"),
    live(page, examine, findings, { everyMs: 10_000, waiting: "Watching the cluster for three seconds…" }),
  ];
}
