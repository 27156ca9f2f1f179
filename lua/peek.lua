-- One cheap look at many names that a client awaits, in place of a poll of each.
-- It is also the client's heartbeat; see queue.lua.

local state, values, side = require('state'), require('value'), require('side')

-- Reports whether a waiter of that client should ask again: the key is free, its
-- hand-off went unheard, or a permit has expired.
local function worthAsking(index, value, client)
  if value == 'rl1:s' then
    return side.between({side = KEYS[state.nameCount + index]}, '[x:', '(x:' .. side.stamp(state.now()), '1')[1]
  end
  return not value or values.clientOf(values.ownerOf(value)) == client
end

-- Reply: {"changed", then the place of each such name among op's, from 0}, or nothing.
return function(op, from, count)
  require('queue').beat(op.owner)
  local reply, client = {'changed'}, values.clientOf(op.owner)
  for i, value in ipairs(redis.call('MGET', unpack(KEYS, from, from + count - 1))) do
    if worthAsking(from + i - 1, value, client) then
      reply[#reply + 1] = values.digits(i - 1)
    end
  end
  return reply[2] and reply or nil
end
