# Use it with clang and flang, after your own makefile: make -f Makefile -f FOLDER/tuning.mk

# This finds the folder of this file, whose path may hold spaces.
TUNING_FOLDER := $(shell file='$(subst ','\'',$(value MAKEFILE_LIST))'; \
    until [ -f "$$file" ] || [ "$$file" = "$${file#* }" ]; do file=$${file#* }; done; \
    cd "$$(dirname "$$file")" && pwd)

# A make that this one starts reads this file too.
export MAKEFILES := $(filter-out tuning.mk,$(MAKEFILES)) tuning.mk
MAKEFLAGS += -I$(subst $$,$$$$,$(subst $() ,\ ,$(subst \,\\,$(TUNING_FOLDER))))

