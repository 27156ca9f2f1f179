-- The fast path for releases (see batch.lua): one MGET, DEL and HDEL for them all. A key
-- has exactly its holder's value only while the name's record has nothing else.

return function(run)
  local KEYS, ARGV, call = KEYS, ARGV, redis.call
  local keys, values, places, step = run.keys, run.values, run.places, run.width > 1 and 0 or 1
  local owned, count, left = call('MGET', unpack(KEYS, keys + 1, keys + run.names)), 0, nil
  for i = 1, run.names do
    if owned[i] == ARGV[values + places[step == 1 and i or 1]] then
      count = count + 1
      owned[count] = KEYS[keys + i]
    elseif step == 0 then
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
