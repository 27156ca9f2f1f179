-- What a lock key holds. Fields have fixed widths; owner.go writes them.
--
--   rl1:<kind>:<arrival>:<client>:<attempt>:<fence>:<rest>
--              '---- ticket ----'
--              '--------- owner ----------'
--
-- For a semaphore, <rest> begins "<slot>:<permits>:". A lone reader or permit is
-- stored like a mutex. From the second on, the key holds the marker "rl1:r" or
-- "rl1:s", and the holders sit in the side key. Anything else is foreign.

local match, format = string.match, string.format
local FENCE, FENCE_END = 62, 77
local SHARED = {r = true, s = true}

local function digits(number, width) return format('%0' .. width .. '.0f', number) end

local function ticketOf(owner) return sub(owner, 1, 47) end
local function clientOf(owner) return sub(owner, 16, 47) end
local function ownerOf(value) return sub(value, 7, OWNER_END) end
local function fenceOf(value) return sub(value, FENCE, FENCE_END) end
local function slotOf(value) return sub(value, 79, 83) end

-- Returns nil for a foreign value.
local function kindOf(value)
  return #value > FENCE_END and match(value, '^rl1:(%l):%x+:%x+:%x+:%d+:') or match(value, '^rl1:([rs])$')
end

local function withFence(value, fence) return sub(value, 1, FENCE - 1) .. fence .. sub(value, FENCE_END + 1) end
local function withSlot(value, slot) return sub(value, 1, 78) .. digits(slot, 5) .. sub(value, 84) end

-- Sends a message to the owner's client, and reports whether anybody heard.
local function tell(owner, word, details)
  local heard = try('PUBLISH', state .. ':' .. clientOf(owner), word .. ' ' .. owner .. ' ' .. (details or ''))
  return type(heard) == 'number' and heard > 0
end

-- Read once for the batch: later than the sending of any operation in it.
local batchTime
local function now()
  batchTime = batchTime or clock()
  return batchTime
end
