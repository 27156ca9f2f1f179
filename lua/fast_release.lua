-- The fast path for releases (see batch.lua): one MGET, DEL and HDEL for them all. Found has the
-- names' records from 4 on. The key alone does not show that nobody else is there, as it may be from an older copy.
-- If whole is set, the names are those of one operation.

return function(keys, names, whole, values, place, found)
  local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
  local owned, count, left = call('MGET', unpack(KEYS, keys + 1, keys + names)), 0, nil
  local record, seated -- Names that were granted together have equal records.
  for i = 1, names do
    local value = ARGV[values + (place and place[i] or 1)]
    if found[i + 3] ~= record then
      record = found[i + 3]
      seated = record and sub(record, 1, LAYOUT.STAMP_NODE - 1)
    end
    if owned[i] == value and (seated or value) == value then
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
