-- Renews the lease on each task in KEYS. Returns, for each, 1 if the attempt still holds it.
local worker = ARGV[1]

local kept = {}
for i, task in ipairs(KEYS) do
  kept[i] = 0
  if still_holds(task, ARGV[i + 1]) then
    local location = redis.call('HMGET', task, 'queue', 'entry')
    -- If the queue has expired there is no lease to renew, but the result is still wanted.
    redis.pcall('XCLAIM', location[1], GROUP, worker, 0, location[2], 'JUSTID')
    kept[i] = 1
  end
end
return kept
