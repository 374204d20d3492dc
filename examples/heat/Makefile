CFLAGS = -O2 -Wall

heat: heat.c
	$(CC) $(CFLAGS) heat.c -o $@ -lm

clean:
	rm -f heat

.PHONY: clean
