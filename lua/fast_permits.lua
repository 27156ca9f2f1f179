-- The fast path for a run of acquires or releases on one semaphore, which general.lua has opened. It does
-- what acquire.lua and release.lua would, while the name has several holders and nothing else.
-- It takes the number of the run's next operation, and returns that of the first that it cannot do.

local state, values, crowd = require('state'), require('value'), require('crowd')
local seats, marks = require('seats'), require('marks')

local ARGV, sub, byte = ARGV, string.sub, string.byte
local PERMIT = byte('s')

local function take(name, run, first)
  local record, date, life = name.record, name.fresh, ARGV[run.life + (first - 1) * run.lifeStep]
  if state.guarded or not date or date ~= name.covered or date.expiry ~= name.now + tonumber(life) then
    return first
  end
  local start, index = record.id .. 'o', record.id .. 'x' .. sub(date.text, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)
  local mark, stop, members, m, last = marks.of(name.bucket), run.count + 1, {}, 0, ''
  local terms, weight, size
  for i = first, run.count do
    local value = ARGV[run.values + run.places[i]]
    local owner, fence = sub(value, LAYOUT.OWNER, LAYOUT.OWNER_END), sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END)
    if sub(value, LAYOUT.WEIGHT, LAYOUT.SIZE_END) ~= terms then
      terms = sub(value, LAYOUT.WEIGHT, LAYOUT.SIZE_END)
      weight, size = values.weightOf(value), values.sizeOf(value)
    end
    if byte(value, LAYOUT.KIND) ~= PERMIT or name.used + weight > size or fence <= mark or owner <= last
      or run.lifeStep == 1 and ARGV[run.life + i - 1] ~= life or owner <= record.newest and seats.find(name, owner) then
      stop = i
      break
    elseif state.counts then
      local since, others = sub(value, LAYOUT.SINCE, LAYOUT.SINCE_END), require('queue').terms(name, value)
      table.insert(run.replies, {tostring(run.done + i), 'granted', mark, fence, since, others})
    end
    members[m + 1], members[m + 2], members[m + 3], members[m + 4] = '0', start .. value .. date.text, '0', index .. owner
    name.count, name.used = name.count + 1, name.used + weight
    name.digest = (name.digest + tonumber(sub(value, LAYOUT.SALT, LAYOUT.SALT_END))) % 2 ^ 52
    m, mark, last = m + 4, fence, owner
  end
  if m > 0 then
    crowd.flush()
    redis.call('ZADD', KEYS[2], unpack(members))
    marks.raise(name.bucket, mark)
    record.newest, name.known = last > record.newest and last or record.newest, {}
  end
  return stop
end

-- Permits that are released together were mostly granted together, so one read finds their seats.
local function release(name, run, first)
  local owners, lowest, highest, at = {}, '~', '', LAYOUT.MEMBER - 1 -- A member's value begins after `at`.
  for i = first, run.count do
    local owner = sub(ARGV[run.values + run.places[i]], LAYOUT.OWNER, LAYOUT.OWNER_END)
    owners[i], lowest, highest = owner, owner < lowest and owner or lowest, owner > highest and owner or highest
  end
  local found, kind, limit = {}, LAYOUT.TAG .. 's:', values.digits(2 * (run.count - first + 1))
  for _, member in ipairs(crowd.between(name, 'o', kind .. lowest, kind .. highest .. '~', limit)) do
    found[sub(member, at + LAYOUT.OWNER, at + LAYOUT.OWNER_END)] = member
  end
  local index, gone, members, m, stop = name.record.id .. 'x', name.record.gone or '', {}, 0, run.count + 1
  for i = first, run.count do
    local owner = owners[i]
    local member = found[owner]
    if member == nil then
      member = crowd.between(name, 'o', kind .. owner, kind .. owner .. '~', '1')[1]
    end
    if not member or name.count == 1 then
      stop = i
      break
    end
    members[m + 1], members[m + 2] = member, index .. sub(member, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END) .. owner
    name.count, found[owner] = name.count - 1, false
    name.used = name.used - tonumber(sub(member, at + LAYOUT.WEIGHT, at + LAYOUT.WEIGHT_END))
    name.digest = (name.digest - tonumber(sub(member, at + LAYOUT.SALT, at + LAYOUT.SALT_END))) % 2 ^ 52
    local fence = sub(member, at + LAYOUT.FENCE, at + LAYOUT.FENCE_END)
    m, gone = m + 2, fence > gone and fence or gone
  end
  if m > 0 then
    redis.call('ZREM', KEYS[2], unpack(members))
    name.record.gone, name.known, name.dirty, name.moved = gone, {}, true, true
  end
  return stop
end

return function(name, run, first)
  if name.kind ~= 's' or name.letters ~= 'xo' or name.lost or name.unfinished or name.foreign or name.record.revoked then
    return first
  end
  name.refusal = nil
  return (run.verb == LAYOUT.RELEASE and release or take)(name, run, first)
end
