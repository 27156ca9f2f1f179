-- The fast path for a run of acquires or releases on one semaphore, which general.lua has opened. It does
-- what acquire.lua and release.lua would, while the name has several holders and nothing else.
-- It takes the number of the run's next operation, and returns that of the first that it cannot do.

local state, crowd, seats, names = require('state'), require('crowd'), require('seats'), require('names')

local ARGV, sub, tonumber = ARGV, string.sub, tonumber

local function take(name, run, first)
  local record, date, life = name.record, name.fresh, ARGV[run.life + (first - 1) * run.lifeStep]
  if state.guarded or not date or date ~= name.covered or date.expiry ~= name.now + tonumber(life) then
    return first
  end
  local start, index = record.id .. 'o', record.id .. 'x' .. sub(date.text, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)
  local mark, stop = names.mark(name, ''), run.count + 1
  for i = first, run.count do
    local value = ARGV[run.values + run.places[i]]
    local owner, fence = sub(value, LAYOUT.OWNER, LAYOUT.OWNER_END), sub(value, LAYOUT.FENCE, LAYOUT.FENCE_END)
    local used = sub(value, LAYOUT.KIND, LAYOUT.KIND) == 's' and name.used + sub(value, LAYOUT.WEIGHT, LAYOUT.WEIGHT_END)
    if not used or used > tonumber(sub(value, LAYOUT.SIZE, LAYOUT.SIZE_END)) or fence <= mark
      or ARGV[run.life + (i - 1) * run.lifeStep] ~= life or owner <= record.newest and seats.find(name, owner) then
      stop = i
      break
    elseif state.counts then
      local since, terms = sub(value, LAYOUT.SINCE, LAYOUT.SINCE_END), require('queue').terms(name, value)
      table.insert(run.replies, {tostring(run.done + i), 'granted', mark, fence, since, terms})
    end
    crowd.add(start .. value .. date.text)
    crowd.add(index .. owner)
    name.count, name.used, name.known[owner] = name.count + 1, used, nil
    name.digest = (name.digest + sub(value, LAYOUT.SALT, LAYOUT.SALT_END)) % 2 ^ 52
    record.newest = owner > record.newest and owner or record.newest
    mark = fence
  end
  names.mark(name, mark)
  return stop
end

local function release(name, run, first)
  local record = name.record
  local start, index = '(' .. record.id .. 'o' .. LAYOUT.TAG .. 's:', record.id .. 'x'
  crowd.flush()
  for i = first, run.count do
    local owner = sub(ARGV[run.values + run.places[i]], LAYOUT.OWNER, LAYOUT.OWNER_END)
    local member = name.count > 1 and name.known[owner] ~= false
      and redis.call('ZRANGEBYLEX', KEYS[2], start .. owner, start .. owner .. '~')[1]
    if not member then
      return i
    end
    crowd.remove(member)
    crowd.remove(index .. sub(member, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END) .. owner)
    local at = LAYOUT.MEMBER - 1 -- Where its value begins.
    name.count, name.known[owner], name.dirty, name.moved = name.count - 1, false, true, true
    name.used = name.used - sub(member, at + LAYOUT.WEIGHT, at + LAYOUT.WEIGHT_END)
    name.digest = (name.digest - sub(member, at + LAYOUT.SALT, at + LAYOUT.SALT_END)) % 2 ^ 52
    local fence = sub(member, at + LAYOUT.FENCE, at + LAYOUT.FENCE_END)
    record.gone = fence > (record.gone or '') and fence or record.gone
  end
  return run.count + 1
end

return function(name, run, first)
  if name.kind ~= 's' or name.letters ~= 'xo' or name.lost or name.unfinished or name.foreign or name.record.revoked then
    return first
  end
  name.refusal = nil
  return (run.verb == LAYOUT.RELEASE and release or take)(name, run, first)
end
