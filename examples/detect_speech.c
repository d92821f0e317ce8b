/* Stream audio through exported Silero VAD, and print when someone speaks.
 *
 *   tenfuse export silero_vad.onnx --output vad --name vad --shape input:1x576 --state state=stateN
 *   make -j -C vad THREADS=0
 *   cc -O2 -Ivad examples/detect_speech.c vad/libvad.a -lm -o detect_speech
 *   ffmpeg -i talk.mp3 -f s16le -ac 1 -ar 16000 - | ./detect_speech
 *
 * With -v it prints the probability of speech for every 32 ms instead.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vad.h"

/* The model sees each chunk after the last samples of the one before. */
enum { RATE = 16000, CHUNK = 512, CONTEXT = 64 };
static const float STARTS_ABOVE = 0.5f, ENDS_BELOW = 0.35f;

static int fail(const char *message) {
  fprintf(stderr, "detect_speech: %s\n", message);
  return 1;
}

int main(int count, char **words) {
  const int verbose = count > 1 && !strcmp(words[1], "-v");
  const int64_t rate = RATE;
  float window[CONTEXT + CHUNK] = {0}, speech;
  vad_call call = {
      .inputs[VAD_INPUT_input] = {window, {1, CONTEXT + CHUNK}},
      .inputs[VAD_INPUT_sr] = {&rate},
      .outputs[VAD_OUTPUT_output] = {&speech, sizeof speech},
      .states[VAD_STATE_state] = {.shape = {2, 1, 128}}, /* The file leaves its batch open. */
  };
  if (vad_sizes(&call)) return fail(call.message);
  /* The only allocations, however long the stream is. The state starts as zeros. */
  vad_state *state = &call.states[VAD_STATE_state];
  state->data = calloc(state->capacity = state->bytes, 1);
  call.workspace.data = malloc(call.workspace.capacity = call.workspace.bytes);

  double time = 0, start = -1;
  for (int16_t samples[CHUNK]; fread(samples, sizeof samples, 1, stdin); time += 1.0 * CHUNK / RATE) {
    memcpy(window, window + CHUNK, CONTEXT * sizeof *window);
    for (int i = 0; i < CHUNK; i++) window[CONTEXT + i] = samples[i] / 32768.0f;
    if (vad_run(&call)) return fail(call.message);

    if (verbose) printf("%.6f\n", speech);
    else if (start < 0 && speech > STARTS_ABOVE) start = time;
    else if (start >= 0 && speech < ENDS_BELOW) printf("%.2f to %.2f s\n", start, time), start = -1;
    fflush(stdout);
  }
  if (start >= 0) printf("%.2f to %.2f s\n", start, time);
  free(call.workspace.data), free(state->data);
  return 0;
}
