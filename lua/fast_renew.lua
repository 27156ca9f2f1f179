-- The fast path for renewals (see batch.lua), of names whose key and record both have just the owner's value.
-- Found has the names' records from 4 on. Their marks were raised when the value was stored.

return function(keys, count, values, place, lives, lifeStep, found)
  local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
  local stored, stampFor = call('MGET', unpack(KEYS, keys + 1, keys + count)), require('stamping')
  local writes, w, left, renewed, life, stamp, covers = {0, 0}, 0, nil, {}, nil, nil, nil
  for i = 1, count do
    local key, value, old = KEYS[keys + i], ARGV[values + (place and place[i] or 1)], found[i + 3]
    if ARGV[lives + (i - 1) * lifeStep] ~= life then
      life = ARGV[lives + (i - 1) * lifeStep]
      stamp, covers = stampFor(life), {}
    end
    old = old and stored[i] == value and sub(old, 1, #value) == value and not renewed[key] and sub(old, #value + 1)
    if old and covers[old] == nil then -- A late request must shorten nothing.
      covers[old] = #old == #stamp and sub(old, -1) ~= 'e' and old <= stamp
        and sub(old, LAYOUT.STAMP_WALL) <= sub(stamp, LAYOUT.STAMP_WALL)
        and sub(old, LAYOUT.STAMP_EXPIRY) <= sub(stamp, LAYOUT.STAMP_EXPIRY)
    end
    if old and covers[old] and redis.pcall('PEXPIRE', key, life) == 1 then
      writes[w + 1], writes[w + 2], renewed[key] = key, value .. stamp, true
      w = w + 2
    else
      left = left or {}
      left[#left + 1] = i
    end
  end
  if w > 0 then
    call('HSET', KEYS[1], unpack(writes, 1, w))
  end
  return left
end
