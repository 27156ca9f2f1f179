-- A name's watchers, and telling them of changes. A watcher's entry is in the name's crowd,
-- so every operation on the name takes the general path, which calls announce.

local state, values, crowd, names = require('state'), require('value'), require('crowd'), require('names')

local sub = string.sub

local watch = {}

-- Returns the ids of the watchers, and removes those that have died.
local function living(name)
  local ids = {}
  for _, member in ipairs(crowd.between(name, 'l', '', '~', '-1')) do
    if tonumber(sub(member, LAYOUT.ENTRY_OWNER_END + 1)) < name.now then
      crowd.remove(member)
    else
      ids[#ids + 1] = sub(member, LAYOUT.MEMBER, LAYOUT.ENTRY_OWNER_END)
    end
  end
  if not ids[1] then
    crowd.doubt(name, 'l')
  end
  return ids
end

-- Returns what the lock key holds of the name's holders, or false if it has none.
function watch.holder(name)
  return not name.missing and name.count > 0 and (name.lone and require('seats').valueOf(name.lone) or name.kind)
end

-- Tells of each new exclusive holder, and of other changes once. Before is what watch.holder gave before the operation.
function watch.announce(name, before, wasFree)
  local word, details, holder = 'change', nil, watch.holder(name)
  if holder and not values.SHARED[name.kind] and holder ~= before then
    local flags = (wasFree and not state.guarded and 'f' or '-') .. (name.unproven and 'u' or '-')
    word, details = 'term', flags .. ' ' .. values.digits(name.now) .. ' ' .. name.lone
  elseif name.announced then
    return
  end
  name.announced, name.watchers = true, name.watchers or living(name)
  for _, id in ipairs(name.watchers) do
    names.tell(name, id, word, details)
  end
end

-- The detail is the number to echo.
function watch.enter(op, name)
  if not crowd.removeStarting(name, 'l', op.owner) then
    living(name) -- Each newcomer clears up, as the lock may never change.
  end
  if op.life > 0 then
    crowd.add(crowd.start(name, 'l') .. op.owner .. values.time(name.now + op.life))
    names.keep(name, op.life)
    names.tell(name, op.owner, 'echo', op.details[1])
  end
  name.watchers, name.announced = nil, nil
end

return watch
