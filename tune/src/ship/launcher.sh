shift
case " $* " in
*" @MARK@ "*) shift ;;
*) exec "$@" ;;
esac
# A command with the mark goes to the other compiler, without the flags that were tuned for this one.
for word; do
    shift
    case $word in
    @MARK@ | @SHARED@) ;;
    *) set -- "$@" "$word" ;;
    esac
done
exec @COMPILER@ "$@" @OWN@
