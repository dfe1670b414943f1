-- Cancels a task. If it is running, its worker finds out at its next renewal or reply.
drop_task(KEYS[1])
