-- What is known of the node's past, as named fields. Its digest stands in a
-- field of its own, which each batch compares with the one that its connection has vetted.

local fields, must = require('fields'), require('must')

local past = {}

-- Returns the fields, or nil if there are none, and the digest.
function past.read()
  local stored = must('HMGET', KEYS[1], 'record', LAYOUT.PAST)
  return stored[1] and stored[2] and fields.read(stored[2]) or nil, stored[1]
end

-- Stores the fields under the next epoch, and returns the digest. Every client then vets the node again.
function past.write(all)
  all.epoch = tonumber(all.epoch or '0') + 1
  local text = fields.write(all)
  local digest = '2 ' .. string.sub(redis.sha1hex(text), 1, 20)
  must('HSET', KEYS[1], 'record', digest, LAYOUT.PAST, text)
  return digest
end

return past
