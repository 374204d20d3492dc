-include local.mk
app: main.o model.o weigh.o
	cerec++ $^ -o $@
%.o: %.cpp model.h
	cerec++ -O2 -I$(CURDIR) -c $<
