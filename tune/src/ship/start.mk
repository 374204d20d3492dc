# Use it with the compiler that tuning.md names, after your own makefile: make -f Makefile -f FOLDER/tuning.mk

# This finds the name and the folder of this file, whose path may hold spaces.
TUNING_NAME := $(notdir $(lastword $(value MAKEFILE_LIST)))
TUNING_HASH := \#
TUNING_FOLDER := $(shell file='$(subst ','\'',$(value MAKEFILE_LIST))'; \
    until [ -f "$$file" ] || [ "$$file" = "$${file$(TUNING_HASH)* }" ]; do file=$${file$(TUNING_HASH)* }; done; \
    cd "$$(dirname "$$file")" && pwd)

# A make that this one starts reads this file too.
export MAKEFILES := $(filter-out $(TUNING_NAME),$(MAKEFILES)) $(TUNING_NAME)
MAKEFLAGS += -I$(subst $$,$$$$,$(subst $() ,\ ,$(subst \,\\,$(TUNING_FOLDER))))

