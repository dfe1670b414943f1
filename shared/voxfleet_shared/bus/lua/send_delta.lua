-- Sends a delta of a task's reply. Returns 0, and drops it, if the attempt is stale.
local task = KEYS[1]

if not still_holds(task, ARGV[1]) then return 0 end
allow_when_full()
sender(task)(unpack(ARGV))
return 1
