# Links the bridge with one verilated design. `run` calls this in the design's folder, with the
# folder for the parts that all designs share as SHARED.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
INCLUDE := $(shell verilator --getenv VERILATOR_ROOT)/include
CXXFLAGS := -std=c++20 -isystem $(INCLUDE) -isystem $(INCLUDE)/vltstd -DVL_TIME_CONTEXT -DVM_TRACE=$(TRACE)
WARNINGS := -Wall -Wextra
RUNTIME := verilated verilated_threads $(if $(filter 1,$(TRACE)),verilated_vcd_c)
PARTS := $(patsubst %,$(SHARED)/%.o,main bus mirror $(RUNTIME))

simulator: all.o $(PARTS)
	$(CXX) $^ -pthread -o $@.new && mv $@.new $@

shared: $(PARTS)

# One translation unit, since each would take a second to read Verilator's headers.
all.o: $(wildcard Vtop*) $(HERE)design.cpp $(HERE)design.h
	printf '#include "%s"\n' Vtop*.cpp $(HERE)design.cpp >all.cpp
	$(CXX) $(CXXFLAGS) -O1 -w -I. -c all.cpp -o $@

$(SHARED)/%.o: $(HERE)%.cpp $(wildcard $(HERE)*.h)
	$(CXX) $(CXXFLAGS) -O1 $(WARNINGS) -c $< -o $@

$(SHARED)/%.o: $(INCLUDE)/%.cpp
	$(CXX) $(CXXFLAGS) -Og -w -c $< -o $@

.PHONY: shared
