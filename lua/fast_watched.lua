-- The fast path for names whose records are long only because they are watched, while no alarm is set (see watch.lua).
-- It takes the exclusive acquires or the releases that another fast path has left, stores what the general path
-- would, and returns those that it leaves too. Formatting is slow,
-- so it cuts the record's stamp from texts that it has.

return function(run, ops, found)
  local RECORD = '^%*gone=(%d+)( id=(%d+) letters=[lt][lt] needed=(%d+) seen=)(%d+) watch=(%d+)(,(%d+),[%d,]+|)()'
  local ZEROS, KEYS, ARGV, call, sub = '0000000000000', KEYS, ARGV, redis.call, string.sub
  local releases, left = run.verb == LAYOUT.RELEASE, nil

  -- Returns the fields that raise the mark of a key's bucket to a fence, unless it is that high already.
  local function raise(index, fence)
    local bucket = sub(ARGV[1], (index - 3) * LAYOUT.BUCKET_LEN + 1, (index - 2) * LAYOUT.BUCKET_LEN)
    local bounds = run.count == 1 and found[2] or call('HMGET', KEYS[1], LAYOUT.BOUNDS)[1] or ''
    if fence > sub(bounds, 1, LAYOUT.FENCE_LEN) then
      return {LAYOUT.BOUNDS, fence .. sub(bounds, LAYOUT.FENCE_LEN + 1), bucket, fence}
    end
    local marks = require('marks')
    if marks.read({bucket}, bounds)[1] < fence then
      marks.raise(bucket, fence, true)
      return marks.changes({})
    end
  end

  local function perform(i)
    local key, value = KEYS[run.keys + i], ARGV[run.values + run.places[i]]
    local stored = found[i + 3] or ''
    local gone, middle, id, needed, seen, terms, rest, ends, seatAt = string.match(stored, RECORD)
    local now = gone and string.find(value, '^' .. LAYOUT.TAG .. '[^rs]') and require('now')
    if not now or now < tonumber(seen) or now > tonumber(ends) then
      return false
    end
    local time, fence = string.format('%013.0f', now), sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END)
    needed = sub(ZEROS .. needed, -13)
    if releases then
      if sub(stored, seatAt, 2 * LAYOUT.STAMP_NODE - 1) ~= value or call('MGET', key)[1] ~= value .. '+' then
        return false
      end
      call('DEL', key)
      call('HSET', KEYS[1], key, '*gone=' .. (fence > gone and fence or gone) .. middle .. time .. ' watch=' .. terms .. rest
        .. time .. sub(ZEROS .. ARGV[2], -13) .. '00000000000' .. needed .. '-')
      return true
    end
    local life = ARGV[run.life + (i - 1) * run.lifeStep]
    local marks = #stored + LAYOUT.STAMP_NODE < seatAt and raise(run.keys + i, fence)
    if not (marks and redis.pcall('SET', key, value .. '+', 'NX', 'PX', life) or {}).ok then
      return false
    end
    local stamp, addTerm, number = require('stamping')(life), require('term'), tonumber(terms)
    local expiry = sub(stamp, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)
    call('HSET', KEYS[1], key, '*gone=' .. gone .. middle .. time .. string.format(' watch=%.0f', number + 1) .. rest
      .. value .. stamp .. sub(stamp, 1, LAYOUT.STAMP_LENGTH_END) .. (expiry > needed and expiry or needed) .. '-', unpack(marks))
    addTerm(id, number, 'f-' .. time .. value .. stamp)
    return true
  end

  for _, i in ipairs(ops) do
    if left or not perform(i) then -- Operations on one name must stay in order.
      left = left or {}
      left[#left + 1] = i
    end
  end
  return left
end
