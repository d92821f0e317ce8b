# @marker@
#
#   make -j                 lib@name@.a; link it with -lm -pthread
#   make THREADS=0          the same without pthreads
#   make check              runs a stored input and compares the result
#   make check ARGS="-t 4 -n 100"                                   and times 100 calls on 4 threads
#   make check CC=aarch64-linux-gnu-gcc LDFLAGS=-static RUN=qemu-aarch64

CFLAGS ?= -O2
THREADS ?= 1
OBJECTS := generated/objects
# These come after CFLAGS, since the kernels' results depend on them.
NEEDED := @base_flags@ $(if $(filter 0,$(THREADS)),-DTF_NO_THREADS,-pthread)
FAMILY := $(firstword $(subst -, ,$(shell $(CC) $(CFLAGS) -dumpmachine)))

.PHONY: all check clean FORCE
.DELETE_ON_ERROR:
all: lib@name@.a

# The library holds the kernels of every exported processor of the compiler's family.
@units@

ifeq ($(UNITS)$(filter clean,$(MAKECMDGOALS)),)
$(error the model is exported for @cpus@, but $(CC) builds for '$(FAMILY)'. Set CC, or export it for another cpu)
endif
UNITS += model $(if $(filter 0,$(THREADS)),no_threads,pool)

lib@name@.a: $(UNITS:%=$(OBJECTS)/%.o)
	rm -f $@
	$(AR) rcs $@ $^

$(OBJECTS)/%.o: generated/%.c $(OBJECTS)/settings
	$(CC) $(CPPFLAGS) $(CFLAGS) $(NEEDED) $(CPU_FLAGS) -c $< -o $@

$(OBJECTS)/%.o: generated/%.S generated/%.bin $(OBJECTS)/settings
	$(CC) $(CFLAGS) -c $< -o $@

$(OBJECTS)/check: $(OBJECTS)/check.o lib@name@.a
	$(CC) $(CFLAGS) $(NEEDED) $(LDFLAGS) $^ -lm -o $@

check: $(OBJECTS)/check
	$(RUN) $< $(ARGS) generated/check.bin

# Another compiler or other flags build everything again.
export SETTINGS := $(CC) $(CPPFLAGS) $(CFLAGS) $(NEEDED) $(LDFLAGS)
$(OBJECTS)/settings: FORCE
	@mkdir -p $(OBJECTS)
	@test -f $@ && test "$$(cat $@)" = "$$SETTINGS" || printf '%s\n' "$$SETTINGS" > $@

clean:
	rm -rf $(OBJECTS) lib@name@.a
