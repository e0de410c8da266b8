// Makes mingw-w64 deprecate the functions that MSVC does, such as _wgetenv and getpid.
#ifdef _WIN32
#pragma clang system_header
// These come first, since mingw-w64 would also deprecate memcpy.
#include <string.h>
#include <wchar.h>
extern "C" [[deprecated]] decltype(_wgetenv) _wgetenv;
extern "C" [[deprecated]] decltype(_wfopen) _wfopen;
#undef __MINGW_ATTRIB_DEPRECATED_MSVC2005
#undef __MINGW_ATTRIB_DEPRECATED_SEC_WARN
#define __MINGW_ATTRIB_DEPRECATED_MSVC2005 __attribute__((deprecated))
#define __MINGW_ATTRIB_DEPRECATED_SEC_WARN __attribute__((deprecated))
#endif
