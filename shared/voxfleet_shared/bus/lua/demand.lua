-- Marks models as in use for one lease. Each key is a stream, so that a loader can block on it.
allow_when_full()
for _, key in ipairs(KEYS) do
  redis.call('XADD', key, 'MAXLEN', 1, '*', 'used', 1)
  redis.call('PEXPIRE', key, ARGV[1])
end
