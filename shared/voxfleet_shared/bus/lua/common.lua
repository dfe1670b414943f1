-- Prefixed to every script.
--
-- A task is a hash: payload, replies (its owner's stream), queue and entry (its place in a stream),
-- attempt (who holds it) and lapses (how many holders fell silent). Its lease is the idle time of
-- its entry in the consumer group.
local GROUP = 'workers'

local function drop_entry(queue, entry)
  redis.call('XACK', queue, GROUP, entry)
  redis.call('XDEL', queue, entry)
  -- An empty stream goes, and takes the group's memory of dead workers with it.
  if redis.call('XLEN', queue) == 0 then redis.call('DEL', queue) end
end

local function drop_task(task)
  local place = redis.call('HMGET', task, 'queue', 'entry')
  if place[1] then
    drop_entry(place[1], place[2])
    redis.call('DEL', task)
  end
end

-- A holder that was replaced but still speaks was only paused, so its lapse is forgiven.
local function still_holds(task, attempt)
  if redis.call('HGET', task, 'attempt') == attempt then return true end
  if redis.call('HDEL', task, 'lapsed:' .. attempt) == 1 then
    redis.call('HINCRBY', task, 'lapses', -1)
  end
  return false
end

local function send(replies, task, attempt, index, outcome, body)
  redis.call('XADD', replies, '*', 'task', task, 'attempt', attempt, 'index', index,
    'outcome', outcome, 'body', body)
  redis.call('PEXPIRE', replies, TTL_MS)
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
