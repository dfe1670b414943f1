-- Sends a task's reply and retires it, in one step. A stale attempt's reply is dropped.
local task = KEYS[1]
local attempt, outcome, body = ARGV[1], ARGV[2], ARGV[3]

if not still_holds(task, attempt) then return 0 end
local replies = redis.call('HGET', task, 'replies')
-- Deleting first: a full Redis refuses a script only at its first write, and allows that one.
drop_task(task)
redis.call('XADD', replies, '*', 'task', task, 'outcome', outcome, 'body', body)
redis.call('PEXPIRE', replies, TTL_MS)
return 1
