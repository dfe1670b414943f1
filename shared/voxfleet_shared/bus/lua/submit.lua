-- Queues a task unless it exists. Either way it renews the task's life, and that of the tensors
-- in the remaining KEYS, which the task reads.
local task, queue, replies = KEYS[1], KEYS[2], KEYS[3]
local payload = ARGV[1]

local entry = redis.call('HGET', task, 'entry')
if not entry or #redis.call('XRANGE', queue, entry, entry) == 0 then
  if redis.call('EXISTS', queue) == 0 then
    redis.call('XGROUP', 'CREATE', queue, GROUP, '0', 'MKSTREAM')
  end
  entry = redis.call('XADD', queue, '*', 'task', task)
  redis.call('DEL', task)
  redis.call('HSET', task, 'payload', payload, 'replies', replies, 'queue', queue, 'entry', entry)
end
redis.call('PEXPIRE', task, TTL_MS)
redis.call('PEXPIRE', queue, TTL_MS)
for i = 4, #KEYS do redis.call('PEXPIRE', KEYS[i], TTL_MS) end
