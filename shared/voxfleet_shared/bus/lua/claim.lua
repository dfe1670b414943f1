-- Claims up to `limit` tasks: those that have lapsed in any of KEYS, and then new ones from the first
-- `served` of them, in that order.
-- Returns {claims, cursors}: each claim is {task, payload, origin, lapses}, and each cursor is a
-- queue's newest entry, after which the worker waits for new tasks.
local worker, attempt = ARGV[1], ARGV[2]
local limit, lease_ms, isolate_after = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local served, upstreams = tonumber(ARGV[6]), cjson.decode(ARGV[7])
local held, busy = {}, #ARGV > 7
for i = 8, #ARGV do held[ARGV[i]] = true end

local claims = {}

local function age_ms(entry) return now_ms() - string.match(entry, '%d+') end

local function take(queue, entry, task, lapses)
  redis.call('XCLAIM', queue, GROUP, worker, 0, entry, 'FORCE', 'JUSTID')
  redis.call('HSET', task, 'attempt', attempt, 'waited', age_ms(entry))
  redis.call('HINCRBY', task, 'claims', 1)
  local payload, origin = unpack(redis.call('HMGET', task, 'payload', 'origin'))
  claims[#claims + 1] = {task, payload, origin, lapses}
  limit = limit - 1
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
    -- A suspected poison task runs alone, so a busy worker takes nothing more until it is free.
    limit = 0
    if busy or #claims > 0 then return end
  end
  local previous = redis.call('HGET', task, 'attempt')
  take(queue, entry, task, lapses)
  redis.call('HSET', task, 'lapses', lapses, 'lapsed:' .. previous, 1)
end

local function open(queue) return limit > 0 and redis.call('EXISTS', queue) == 1 end

for _, queue in ipairs(KEYS) do
  local lapsed = open(queue) and redis.call('XPENDING', queue, GROUP, 'IDLE', lease_ms, '-', '+', 256)
  for _, pending in ipairs(lapsed or {}) do
    local task = limit > 0 and task_at(queue, pending[1])
    if task and not held[task] then take_over(queue, pending[1], task) end
  end
end

-- A batch that is not full is left to grow while the queue that feeds it has a backlog, but only
-- until its first task is a lease old, in case nobody is working on that.
local function is_growing(queue)
  local upstream = #claims == 0 and upstreams[queue]
  if not upstream or redis.call('EXISTS', waiting(upstream)) == 0 then return false end
  local entries = redis.call('ZRANGE', waiting(queue), 0, limit - 1)
  return #entries < limit and #entries > 0 and age_ms(entries[1]) < tonumber(lease_ms)
end

local cursors, is_deferring = {}, false
for _, queue in ipairs({unpack(KEYS, 1, served)}) do
  is_deferring = is_deferring or (open(queue) and is_growing(queue)) -- And no job takes its place.
  while open(queue) and not (is_deferring and upstreams[queue]) do
    local entry = redis.call('ZPOPMIN', waiting(queue))[1]
    if not entry then break end
    local task = task_at(queue, entry)
    if task then take(queue, entry, task, 0) end
  end
  local newest = redis.call('XREVRANGE', queue, '+', '-', 'COUNT', 1)[1]
  cursors[#cursors + 1] = newest and newest[1] or '0'
end
return {claims, cursors}
