-- Prefixed to every script.
--
-- A task is a hash: payload, origin (its request and trace), caller, replies (its owner's stream),
-- queue and entry (its id in a stream), attempt (who holds it), claims (how many have), waited
-- (how long for this one, in ms) and lapses (how many leases have lapsed). Its lease is the idle
-- time of its entry in the consumer group.
local GROUP = 'workers'

-- Two sorted sets give a queue its order: the entries that nobody has claimed, by their round, and
-- the callers, by the round of their last.
local function waiting(queue) return queue .. ':waiting' end
local function rounds(queue) return queue .. ':rounds' end

-- A full Redis refuses a script only at its first write, and never refuses a deletion. This is for
-- small writes that accepted work depends on, and for those that free memory.
local function allow_when_full() redis.call('DEL', 'voxfleet:nothing') end

local function drop_entry(queue, entry)
  redis.call('XACK', queue, GROUP, entry)
  redis.call('XDEL', queue, entry)
  redis.call('ZREM', waiting(queue), entry)
  -- An empty stream goes, and takes the group's memory of dead workers with it.
  if redis.call('XLEN', queue) == 0 then redis.call('DEL', queue, rounds(queue)) end
end

local function drop_task(task)
  local location = redis.call('HMGET', task, 'queue', 'entry')
  if location[1] then
    drop_entry(location[1], location[2])
    redis.call('DEL', task)
  end
end

-- A holder that was replaced but still replies or renews was only paused, so its lapse is forgiven.
local function still_holds(task, attempt)
  if redis.call('HGET', task, 'attempt') == attempt then return true end
  if redis.call('HDEL', task, 'lapsed:' .. attempt) == 1 then
    redis.call('HINCRBY', task, 'lapses', -1)
  end
  return false
end

-- The function that it returns still works once the task has been dropped.
local function sender(task)
  local replies, claims, waited = unpack(redis.call('HMGET', task, 'replies', 'claims', 'waited'))
  return function(attempt, index, outcome, body)
    redis.call('XADD', replies, '*', 'task', task, 'attempt', attempt, 'index', index,
      'outcome', outcome, 'body', body, 'claims', claims, 'waited', waited)
    redis.call('PEXPIRE', replies, TTL_MS)
  end
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
