-- Takes a tensor out of the cache's reach while it is needed. Returns 1 if it exists.
local order, sizes, tensor = KEYS[1], KEYS[2], KEYS[3]

if redis.call('ZREM', order, tensor) == 1 then
  redis.call('HINCRBY', sizes, 'total', -(redis.call('HGET', sizes, tensor) or 0))
  redis.call('HDEL', sizes, tensor)
end
return redis.call('PEXPIRE', tensor, TTL_MS)
