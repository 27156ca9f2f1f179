-- Adds an exclusive holder to the log of the name with that id (see watch.lua), and returns the member.
-- The log keeps the last few thousand.

return function(id, number, term)
  local KEPT, DROPPED_TOGETHER = 4096, 32
  local member = string.format('%st%013.0f', id, number) .. term
  redis.call('ZADD', KEYS[2], '0', member)
  if number > KEPT and number % DROPPED_TOGETHER == 0 then
    redis.call('ZREMRANGEBYLEX', KEYS[2], '(' .. id .. 't', string.format('(%st%013.0f', id, number - KEPT))
  end
  return member
end
