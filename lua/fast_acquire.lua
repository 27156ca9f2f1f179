-- The fast path for acquires (see batch.lua): one SET for each name, and one HSET for
-- all their records and marks. Found has the top mark, and from 3 on the names' records.

return function(run, found)
  local KEYS, ARGV, call, try, sub = KEYS, ARGV, redis.call, redis.pcall, string.sub
  local keys, values, places, names, plan = run.keys, run.values, run.places, run.names, ARGV[1]
  local step, top, left = run.width > 1 and 0 or 1, found[2] or '', nil
  if step == 0 then -- One operation, which takes all its names or none.
    for i = 3, names + 2 do
      left = left or found[i]
    end
    if left or call('EXISTS', unpack(KEYS, keys + 1, keys + names)) > 0 then
      return {1}
    end
  end

  local stampFor, highest, lifeStep = nil, top, run.lifeStep
  local place, value, life, seat, fence, above, marks, below
  local writes, w, at = {0, 0, 0, 0}, 0, (keys - 3) * LAYOUT.BUCKET_LEN
  for i = 1, names do
    local op, key = step == 1 and i or 1, KEYS[keys + i]
    if places[op] ~= place or lifeStep == 1 and ARGV[run.life + op - 1] ~= life then
      place, life, seat = places[op], ARGV[run.life + (op - 1) * lifeStep], nil
      value = ARGV[values + place]
    end
    local result = not found[i + 2] and try('SET', key, value, 'NX', 'PX', life)
    at = at + LAYOUT.BUCKET_LEN
    if result and result.ok then
      if not seat then
        stampFor = stampFor or require('stamping')()
        seat, fence = value .. stampFor(life), sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END)
        -- A fence above the top mark is above every mark, so none need be read.
        above, highest = fence > highest or fence == highest and above, fence > highest and fence or highest
      end
      local bucket = sub(plan, at + 1, at + LAYOUT.BUCKET_LEN)
      writes[w + 1], writes[w + 2] = key, seat
      if above then
        writes[w + 3], writes[w + 4] = bucket, fence
        w = w + 4
      else
        w = w + 2
        marks, below = marks or {}, below or {}
        marks[#marks + 1], below[#marks + 1] = bucket, {op, fence}
      end
    elseif step == 0 then
      left = {1}
      break
    else
      left = left or {}
      left[#left + 1] = op
    end
  end
  if w > 0 then
    call('HSET', KEYS[1], LAYOUT.TOP, highest, unpack(writes, 1, w))
  end
  if not marks then
    return left
  end

  -- The other fences are compared with their marks. Of two replies to one operation the last counts.
  local raised, reported = {}, {}
  for i, mark in ipairs(call('HMGET', KEYS[1], unpack(marks))) do
    local op, its = below[i][1], below[i][2]
    if not mark or mark < its then
      raised[marks[i]] = its > (raised[marks[i]] or '') and its or raised[marks[i]]
    elseif mark > (reported[op] or '') then
      reported[op] = mark
      table.insert(run.replies, {tostring(run.done + op), 'granted', mark, its})
    end
  end
  w = 0
  for bucket, its in pairs(raised) do
    writes[w + 1], writes[w + 2] = bucket, its
    w = w + 2
  end
  if w > 0 then
    call('HSET', KEYS[1], unpack(writes, 1, w))
  end
  return left
end
