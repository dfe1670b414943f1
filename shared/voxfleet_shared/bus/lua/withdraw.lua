-- Cancels a task. If it is running, its worker finds out at the next renewal.
drop_task(KEYS[1])
