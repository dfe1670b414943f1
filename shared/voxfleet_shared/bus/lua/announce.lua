-- Records a worker's heartbeat, unless a live worker serves the same model with other weights.
-- Returns that worker's status if so. A record is "<time> <status>".
-- A loader's heartbeat is recorded in the same way. It has no `card`, so it is never refused.
local registry = KEYS[1]
local field, body, lease_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])

local function card(status)
  return status.state ~= 'stopped' and status.card ~= cjson.null and status.card
end

local function differ(a, b)
  local both_decode = a.decoder_weights ~= '' and b.decoder_weights ~= ''
  return a.weights ~= b.weights or (both_decode and a.decoder_weights ~= b.decoder_weights)
end

local ttl_ms = math.max(TTL_MS, 2 * lease_ms)
local now, own = now_ms(), cjson.decode(body)
local records = redis.call('HGETALL', registry)
for i = 1, #records, 2 do
  local time, other_body = string.match(records[i + 1], '^(%d+) (.*)$')
  local age = now - tonumber(time)
  if age > ttl_ms then
    redis.call('HDEL', registry, records[i])
  elseif age <= lease_ms and card(own) then
    local other = cjson.decode(other_body)
    local is_peer = other.model == own.model and (other.generation or 0) == own.generation
    if is_peer and card(other) and differ(card(other), card(own)) then
      return other_body
    end
  end
end
allow_when_full()
redis.call('HSET', registry, field, string.format('%d %s', now, body))
redis.call('PEXPIRE', registry, ttl_ms)
