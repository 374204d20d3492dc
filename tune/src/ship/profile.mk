# No quoting survives every makefile that hands its flags on, so a path with unusual letters gets a plain link in its place.
ifndef TUNING_PROFILE
export TUNING_PROFILE := $(shell file='$(subst ','\'',$(TUNING_FOLDER))/tuning.profdata'; \
    case $$file in (*[!A-Za-z0-9_./+-]*) link=$$(mktemp -d)/tuning.profdata; ln -s "$$file" "$$link"; file=$$link ;; esac; \
    echo "$$file")
endif

