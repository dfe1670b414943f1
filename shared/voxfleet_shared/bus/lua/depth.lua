-- Returns {waiting, running} for each queue in KEYS.
local depths = {}
for i, queue in ipairs(KEYS) do
  local length = redis.call('XLEN', queue)
  local running = length > 0 and redis.call('XPENDING', queue, GROUP)[1] or 0
  depths[i] = {length - running, running}
end
return depths
