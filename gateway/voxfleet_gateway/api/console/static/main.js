// The console's tabs, in order. A tab is {id, title, summary, route, build}.

import { tryRefreshVoices, watchFleet } from "./api/catalog.js";
import { reloadIfKeyChanged } from "./api/key.js";
import fleet, { showHealth } from "./fleet/tab.js";
import jobs from "./jobs/tab.js";
import speak from "./speak/tab.js";
import talk from "./talk/tab.js";
import transcribe from "./transcribe/tab.js";
import { keyButton } from "./ui/key-dialog.js";
import { askBeforeLeaving, showTabs } from "./ui/navigation.js";
import usage from "./usage/tab.js";

const byId = (id) => document.getElementById(id);

showTabs([transcribe, speak, talk, jobs, usage, fleet], byId("tabs"), byId("panels"));
showHealth(byId("health"));
byId("health").after(keyButton());
addEventListener("pageshow", reloadIfKeyChanged);
for (const type of ["focus", "hashchange"]) addEventListener(type, tryRefreshVoices);
askBeforeLeaving();
watchFleet();
