/* @marker@
 *
 * What stands in for state.h in a model without state.
 */
enum { STATES = 0, MEASURED = 0, STATE_DIMS = 0 };
typedef struct { size_t aside_bytes; } state_plan;

#define begin_states(call, self, dims, next) ((self)->aside_bytes = 0, @NAME@_OK)
#define give_sizes(call, chosen, self) (void)0
#define size_states(call, chosen, self, found) @NAME@_OK
#define check_state_room(call) @NAME@_OK
#define state_regions(call, end) (end)
#define state_inputs(call, chosen, self, aside, tensor) (tensor)
#define state_outputs(call, chosen, self, aside, tensor) (tensor)
#define has_measured(chosen, self, status) false
#define restore_states(call, self, aside) (void)0
#define replace_states(call, chosen, self, aside, workspace, entry) @NAME@_OK
