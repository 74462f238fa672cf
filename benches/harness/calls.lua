-- Makes wrk send `echo` calls, each with an id and a message of its own, and count the replies that carry both back.
-- Arguments: the first serial number, and a file of requests with NUL between them, which differ only in their session
-- ids. Requests are used in turn, with the serial number in place of each of the two "##########".

local ffi = require("ffi")
ffi.cdef("char *malloc(size_t size);")

local find = string.find
local open, serial = {}, 0
local templates, count, length, id_at, message_at
correct, wrong, example = 0, 0, ""

-- The requests stay outside Lua's heap. There, 10,000 of them make the collector stop wrk for milliseconds at a time,
-- which would count as the gateway's latency.
function init(args)
  serial = tonumber(args[1])
  local requests = assert(io.open(args[2], "rb")):read("*a") .. "\0"
  length = find(requests, "\0", 1, true) - 1
  count = #requests / (length + 1)
  assert(count % 1 == 0, "the requests differ in length")
  id_at = find(requests, "##########", 1, true) - 1
  message_at = find(requests, "##########", id_at + 11, true) - 1
  templates = ffi.C.malloc(#requests)
  ffi.copy(templates, requests, #requests)
  requests = nil
  collectgarbage()
end

function request()
  serial = serial + 1
  local template, digits = templates + serial % count * (length + 1), tostring(serial)
  open[digits] = true
  ffi.copy(template + id_at, digits, 10)
  ffi.copy(template + message_at, digits, 10)
  return ffi.string(template, length)
end

local function digits_after(body, prefix)
  local _, last = find(body, prefix, 1, true)
  return last and body:sub(last + 1, last + 10)
end

function response(status, _, body)
  local digits = digits_after(body, '"id":"w')
  if status == 200 and open[digits] and digits == digits_after(body, '"text":"m') then
    open[digits] = nil
    correct = correct + 1
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 200):gsub("%s", " ")
  end
end

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(only_thread:get("correct"), only_thread:get("wrong") + broken, summary.duration,
    latency:percentile(50), latency:percentile(99), only_thread:get("example"))
end
