shift
case " $* " in
*" @MARK@ "*) shift ;;
*) exec "$@" ;;
esac
# The other compiler gets the file's own flags, which follow the mark, and none of those that all files have.
is_own=false
for word; do
    shift
    case $word in
    @MARK@) is_own=true ;;
    @SHARED@) if $is_own; then set -- "$@" "$word"; fi ;;
    *) set -- "$@" "$word" ;;
    esac
done
exec @COMPILER@ "$@"
