import { followCurves } from "./curves.js";
import { followHistory } from "./history.js";
import { followLogs } from "./logs.js";
import { followMachines } from "./machines.js";

// A section that the viewer may not see is not in the page.
for (const [id, follow] of Object.entries({ curves: followCurves, history: followHistory, logs: followLogs, machines: followMachines })) {
  const section = document.getElementById(id);
  if (section) follow(section);
}
