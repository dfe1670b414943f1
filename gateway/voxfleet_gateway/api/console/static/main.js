// The console's tabs, in order. A tab is {id, title, summary, route, build}.

import { refreshVoicesQuietly, watchFleet } from "./api/catalog.js";
import { leaveIfOutdated } from "./api/key.js";
import { showHealth } from "./fleet/health.js";
import fleet from "./fleet/tab.js";
import jobs from "./jobs/tab.js";
import { keyButton } from "./key/button.js";
import speak from "./speak/tab.js";
import talk from "./talk/tab.js";
import transcribe from "./transcribe/tab.js";
import { showTabs } from "./ui/tabs.js";
import { askBeforeLeaving } from "./ui/unsaved.js";

const part = (id) => document.getElementById(id);

showTabs([transcribe, speak, talk, jobs, fleet], part("tabs"), part("panels"));
showHealth(part("health"));
part("health").after(keyButton());
addEventListener("pageshow", leaveIfOutdated);
for (const type of ["focus", "hashchange"]) addEventListener(type, refreshVoicesQuietly);
askBeforeLeaving();
watchFleet();
