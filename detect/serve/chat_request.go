package serve

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor"
)

const (
	maxMessages  = 1024
	maxChoices   = 32
	maxStops     = 16
	maxStopBytes = 256
	// defaultMaxTokens ends a model that repeats itself, which would hold its place for minutes.
	defaultMaxTokens = 1024
)

// What clients send by habit, with the values that ask for nothing; nil means that none does.
var (
	harmlessParameters = map[string][]string{
		"frequency_penalty": {"0"}, "presence_penalty": {"0"}, "logit_bias": {"{}"}, "logprobs": {"false"}, "top_logprobs": {"0"},
		"tools": {"[]"}, "functions": {"[]"}, "tool_choice": {`"none"`, `"auto"`}, "function_call": {`"none"`, `"auto"`},
		"response_format": {`{"type":"text"}`}, "modalities": {`["text"]`}, "store": {"false"}, "service_tier": {`"auto"`, `"default"`},
		"parallel_tool_calls": nil, "user": nil, "safety_identifier": nil, "metadata": nil, "prompt_cache_key": nil,
		"model": nil, // there is one, and the response names it
	}
	harmlessInMessages = map[string][]string{"tool_calls": {"[]"}, "annotations": {"[]"}}
)

// chatRequest is a checked request for a chat completion.
type chatRequest struct {
	messages      []dataset.Message
	maxTokens     int // 0 if not given
	choices       int
	sampling      tensor.Sampling
	seed          uint64
	stops         []string
	stream, usage bool
}

func parseChatRequest(body []byte) (*chatRequest, error) {
	o, r := parseObject("", body), &chatRequest{choices: 1}
	var messages []json.RawMessage
	o.take("messages", &messages, "a list", nil)
	o.require(len(messages) > 0 && len(messages) <= maxMessages, "messages", fmt.Sprintf("a list of 1 to %d messages", maxMessages))
	for i := 0; i < len(messages) && o.err == nil; i++ {
		message, err := parseMessage(fmt.Sprintf("messages[%d]", i), messages[i])
		r.messages = append(r.messages, message)
		o.note(err)
	}

	o.take("max_tokens", &r.maxTokens, "a whole number from 1", func() bool { return r.maxTokens > 0 })
	older := r.maxTokens
	o.take("max_completion_tokens", &r.maxTokens, "a whole number from 1", func() bool { return r.maxTokens > 0 })
	o.require(older == 0 || older == r.maxTokens, "max_tokens", "left out, or equal to max_completion_tokens")
	o.take("n", &r.choices, fmt.Sprintf("a whole number from 1 to %d", maxChoices), func() bool { return r.choices > 0 && r.choices <= maxChoices })
	r.takeSampling(o)
	r.takeStops(o)

	o.take("stream", &r.stream, "true or false", nil)
	var options json.RawMessage
	if o.take("stream_options", &options, "an object", nil) {
		inner := parseObject("stream_options", options)
		inner.take("include_usage", &r.usage, "true or false", nil)
		inner.allow(map[string][]string{"include_obfuscation": {"false"}})
		o.note(inner.finish())
	}
	o.allow(harmlessParameters)
	return r, o.finish()
}

func (r *chatRequest) takeSampling(o *object) {
	s, seed := &r.sampling, rand.Int64()
	s.Temperature, s.TopP = 1, 1
	o.take("temperature", &s.Temperature, "a number from 0 to 2", func() bool { return s.Temperature >= 0 && s.Temperature <= 2 })
	o.take("top_p", &s.TopP, "a number from 0 to 1", func() bool { return s.TopP >= 0 && s.TopP <= 1 })
	o.take("top_k", &s.TopK, "a whole number from 0, which keeps all", func() bool { return s.TopK >= 0 && s.TopK <= math.MaxInt32 })
	o.take("seed", &seed, "a whole number of up to 64 bits", nil)
	if r.seed = uint64(seed); s.TopP == 0 || s.Temperature == 0 {
		*s = tensor.Sampling{} // only the likeliest token is left
	}
}

func (r *chatRequest) takeStops(o *object) {
	var stop json.RawMessage
	if !o.take("stop", &stop, "", nil) {
		return
	}
	if stop[0] != '[' {
		stop = slices.Concat([]byte("["), stop, []byte("]"))
	}
	valid := json.Unmarshal(stop, &r.stops) == nil && len(r.stops) <= maxStops &&
		!slices.ContainsFunc(r.stops, func(stop string) bool { return stop == "" || len(stop) > maxStopBytes })
	o.require(valid, "stop", fmt.Sprintf("a string of 1 to %d bytes, or a list of up to %d", maxStopBytes, maxStops))
}

func parseMessage(path string, text []byte) (message dataset.Message, err error) {
	o := parseObject(path, text)
	o.take("role", &message.Role, "a string", nil)
	if message.Role == "developer" {
		message.Role = "system"
	}
	o.require(slices.Contains([]string{"system", "user", "assistant"}, message.Role), "role", "system, developer, user or assistant")

	var content json.RawMessage
	var parts []json.RawMessage
	o.take("content", &content, "", nil)
	o.require(json.Unmarshal(content, &message.Content) == nil || json.Unmarshal(content, &parts) == nil, "content", "a string or a list of text parts")
	var texts []string
	for i := 0; i < len(parts) && o.err == nil; i++ {
		var kind, text string
		part := parseObject(fmt.Sprintf("%s.content[%d]", path, i), parts[i])
		part.take("type", &kind, "a string", nil)
		part.require(kind == "text", "type", `"text": the model reads nothing else`)
		part.require(part.take("text", &text, "a string", nil), "text", "a string")
		texts = append(texts, text)
		o.note(part.finish())
	}
	message.Content += strings.Join(texts, "\n")
	o.allow(harmlessInMessages)
	return message, o.finish()
}
