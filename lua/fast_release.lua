-- The fast path for releases (see batch.lua): one MGET, DEL and HDEL for them all. A key
-- has exactly its holder's value only while the name's record has nothing else.
-- If whole is set, the names are those of one operation.

return function(keys, names, whole, values, place)
  local KEYS, ARGV, call = KEYS, ARGV, redis.call
  local owned, count, left = call('MGET', unpack(KEYS, keys + 1, keys + names)), 0, nil
  for i = 1, names do
    if owned[i] == ARGV[values + (place and place[i] or 1)] then
      count = count + 1
      owned[count] = KEYS[keys + i]
    elseif whole then
      return {1}
    else
      left = left or {}
      left[#left + 1] = i
    end
  end
  if count > 0 then
    call('DEL', unpack(owned, 1, count))
    call('HDEL', KEYS[1], unpack(owned, 1, count))
  end
  return left
end
