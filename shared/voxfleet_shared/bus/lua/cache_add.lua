-- Moves a tensor that has been read into the cache, and evicts the oldest beyond the budget.
local order, sizes, tensor = KEYS[1], KEYS[2], KEYS[3]
local budget, ttl_ms = tonumber(ARGV[1]), ARGV[2]

allow_when_full()
local size = redis.call('HGET', tensor, 'size')
if size and redis.call('ZADD', order, now_ms(), tensor) == 1 then
  redis.call('HSET', sizes, tensor, size)
  redis.call('HINCRBY', sizes, 'total', size)
end
while tonumber(redis.call('HGET', sizes, 'total') or 0) > budget do
  local oldest = redis.call('ZPOPMIN', order)[1]
  if not oldest then break end
  redis.call('HINCRBY', sizes, 'total', -(redis.call('HGET', sizes, oldest) or 0))
  redis.call('HDEL', sizes, oldest)
  redis.call('DEL', oldest)
end
if redis.call('EXISTS', order) == 0 then redis.call('DEL', sizes) end
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ttl_ms) end
