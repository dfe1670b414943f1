-- Queues a task unless it exists, and renews its life either way. Returns 1 if it was queued.
local task, queue, replies = KEYS[1], KEYS[2], KEYS[3]
local payload = ARGV[1]

local entry = redis.call('HGET', task, 'entry')
local missing = not entry or #redis.call('XRANGE', queue, entry, entry) == 0
if missing then
  if redis.call('EXISTS', queue) == 0 then
    redis.call('XGROUP', 'CREATE', queue, GROUP, '0', 'MKSTREAM')
  end
  entry = redis.call('XADD', queue, '*', 'task', task)
  redis.call('DEL', task)
  redis.call('HSET', task, 'payload', payload, 'replies', replies, 'queue', queue, 'entry', entry)
end
redis.call('PEXPIRE', task, TTL_MS)
redis.call('PEXPIRE', queue, TTL_MS)
return missing and 1 or 0
