-- Claims up to `room` tasks from the queues in KEYS, in that order; lapsed tasks go before new ones.
-- Returns {claims, cursors}: each claim is {task, payload, lapses}, and each cursor is a queue's
-- newest entry, after which the worker waits for news.
local worker, attempt = ARGV[1], ARGV[2]
local room, lease_ms, isolate_after = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local held, busy = {}, #ARGV > 5
for i = 6, #ARGV do held[ARGV[i]] = true end

local claims = {}

local function take(task, lapses)
  redis.call('HSET', task, 'attempt', attempt)
  claims[#claims + 1] = {task, redis.call('HGET', task, 'payload'), lapses}
  room = room - 1
end

-- The task behind an entry, unless it expired or has been queued anew.
local function task_at(queue, entry)
  local found = redis.call('XRANGE', queue, entry, entry)[1]
  local task = found and found[2][2]
  if task and redis.call('HGET', task, 'entry') == entry then return task end
  drop_entry(queue, entry)
end

local function take_over(queue, entry, task)
  local lapses = tonumber(redis.call('HGET', task, 'lapses') or 0) + 1
  if lapses >= isolate_after then
    -- A suspect runs alone. A worker with other work takes nothing more until it is free.
    room = 0
    if busy or #claims > 0 then return end
  end
  local previous = redis.call('HGET', task, 'attempt')
  redis.call('HSET', task, 'lapses', lapses, 'lapsed:' .. previous, 1)
  redis.call('XCLAIM', queue, GROUP, worker, 0, entry, 'JUSTID')
  take(task, lapses)
end

local function open(queue) return room > 0 and redis.call('EXISTS', queue) == 1 end

local cursors = {}
for _, queue in ipairs(KEYS) do
  local lapsed = open(queue) and redis.call('XPENDING', queue, GROUP, 'IDLE', lease_ms, '-', '+', 256)
  for _, pending in ipairs(lapsed or {}) do
    local task = room > 0 and task_at(queue, pending[1])
    if task and not held[task] then take_over(queue, pending[1], task) end
  end
  while open(queue) do
    local fresh = redis.call('XREADGROUP', 'GROUP', GROUP, worker, 'COUNT', room, 'STREAMS', queue, '>')
    if not fresh then break end
    for _, item in ipairs(fresh[1][2]) do
      local task = task_at(queue, item[1])
      if task then take(task, 0) end
    end
  end
  local newest = redis.call('XREVRANGE', queue, '+', '-', 'COUNT', 1)[1]
  cursors[#cursors + 1] = newest and newest[1] or '0'
end
return {claims, cursors}
