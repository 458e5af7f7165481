# TH_PLAIN_PATHS: refuses a folder that libtool would fail on much later, and obscurely.
AC_DEFUN([TH_PLAIN_PATHS], [
  for th_path in "$prefix" "$exec_prefix" "$libdir" "$ac_pwd"; do
    case $th_path in *" "* | *"'"* | *'"'*)
      AC_MSG_ERROR([$th_path: libtool cannot take a space or a quote in a path; build and install elsewhere, then move the install])
    esac
  done
])
