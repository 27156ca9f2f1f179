-- The fast path for acquires (see batch.lua): one SET for each name, and one HSET for all
-- their records. Found has the bounds of the marks (see marks.lua), and from 4 on the names' records.
-- If whole is set, the names are those of one operation, which takes all or none.

return function(keys, names, whole, values, place, lives, lifeStep, found, replies, done)
  local KEYS, ARGV, call, try, sub = KEYS, ARGV, redis.call, redis.pcall, string.sub
  local left
  if whole then
    for i = 4, names + 3 do
      left = left or found[i]
    end
    if left or call('EXISTS', unpack(KEYS, keys + 1, keys + names)) > 0 then
      return {1}
    end
  end

  local bounds = found[2] or ''
  local top, exactUntil = sub(bounds, 1, LAYOUT.FENCE_LEN), sub(bounds, 2 * LAYOUT.FENCE_LEN + 1)
  local value, life, stamp, seat, fence, above, base, below
  local writes, w = {0, 0, 0, 0}, 0
  for i = 1, names do
    local op, key = whole and 1 or i, KEYS[keys + i]
    if place or lifeStep == 1 or i == 1 then
      local itsValue, itsLife = ARGV[values + (place and place[op] or 1)], ARGV[lives + (op - 1) * lifeStep]
      stamp = itsLife == life and stamp
      seat = stamp and itsValue == value and seat
      value, life = itsValue, itsLife
    end
    local result = not found[i + 3] and try('SET', key, value, 'NX', 'PX', life)
    if result and result.ok then
      if not seat then
        stamp = stamp or require('stamping')(life)
        seat, fence = value .. stamp, sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END)
        above = fence > top or fence == top and above -- Then it is above every mark, and none need be read.
        top = above and fence or top
        base = above and fence > exactUntil and fence or base
      end
      writes[w + 1], writes[w + 2] = key, seat
      w = w + 2
      if fence ~= base then
        local at = (keys + i - 3) * LAYOUT.BUCKET_LEN
        local bucket = sub(ARGV[1], at + 1, at + LAYOUT.BUCKET_LEN)
        if above then
          writes[w + 1], writes[w + 2] = bucket, fence
          w = w + 2
        else
          below = below or {buckets = {}}
          below.buckets[#below + 1], below[#below + 1] = bucket, {op, fence}
        end
      end
    elseif whole then
      left = {1}
      break
    else
      left = left or {}
      left[#left + 1] = op
    end
  end
  if w > 0 then
    call('HSET', KEYS[1], LAYOUT.BOUNDS, top .. (base or sub(bounds, LAYOUT.FENCE_LEN + 1)), unpack(writes, 1, w))
  end
  if below then
    local marks, reported = require('marks'), {}
    local previous = marks.read(below.buckets, top .. sub(bounds, LAYOUT.FENCE_LEN + 1), base)
    for i, grant in ipairs(below) do
      local op, its = grant[1], grant[2]
      marks.raise(below.buckets[i], its, true)
      if previous[i] >= its and previous[i] > (reported[op] or '') then -- Of two replies to one operation the last counts.
        reported[op] = previous[i]
        table.insert(replies, {tostring(done + op), 'granted', previous[i], its})
      end
    end
    call('HSET', KEYS[1], unpack(marks.changes({})))
  end
  return left
end
