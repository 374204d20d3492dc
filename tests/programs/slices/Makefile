app: main.o other.o
	cerec++ $(MORE) $^ -o $@
main.o: main.cpp
	cerec++ -O2 $(MORE) -MD -c $<
other.o: other.c
	cerec -O2 $(MORE) -fPIC -c -o $@ $<
