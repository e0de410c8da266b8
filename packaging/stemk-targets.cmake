# stemk_add_targets(ENGINE_SOURCE INCLUDE_FOLDER...), for a checkout and for an installation alike.
function(stemk_add_targets engine_source)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
    message(FATAL_ERROR "stemk needs GCC 16 or later, and this is ${CMAKE_CXX_COMPILER_VERSION}")
  endif()
  add_library(stemk_headers INTERFACE)
  target_include_directories(stemk_headers SYSTEM INTERFACE ${ARGN})
  target_compile_features(stemk_headers INTERFACE cxx_std_20)
  # In WebAssembly, -pthread is the whole program's choice.
  if(NOT EMSCRIPTEN)
    find_package(Threads REQUIRED)
    target_link_libraries(stemk_headers INTERFACE Threads::Threads)
  endif()

  # The consumer's own compiler builds it, so that the standard libraries match.
  add_library(stemk_compiled STATIC EXCLUDE_FROM_ALL "${engine_source}")
  # Each binary has its own engine, and a plug-in must not export it.
  set_target_properties(stemk_compiled PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(stemk_compiled PUBLIC STEMK_COMPILED=1)
  target_link_libraries(stemk_compiled PUBLIC stemk_headers)
  # MSVC refuses /O2 beside a debug build's /RTC1.
  if(MSVC)
    target_compile_options(stemk_headers INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:/bigobj>")
  else()
    target_compile_options(stemk_compiled PRIVATE -O2)
  endif()

  # Imported, and not aliases: install(EXPORT) of a library that links one then just names it.
  foreach(name IN ITEMS stemk headers compiled)
    add_library(stemk::${name} INTERFACE IMPORTED GLOBAL)
  endforeach()
  target_link_libraries(stemk::headers INTERFACE stemk_headers)
  target_link_libraries(stemk::compiled INTERFACE stemk_compiled)
  target_link_libraries(stemk::stemk INTERFACE
    "$<IF:$<CONFIG:Release,RelWithDebInfo>,stemk_headers,stemk_compiled>")
endfunction()

# stemk_use_header(NAME HEADER [OPTIONS OF find_path...]). STEMK_<NAME>_INCLUDE_DIR overrides the search.
function(stemk_use_header name header)
  find_path(STEMK_${name}_INCLUDE_DIR ${header} ${ARGN} REQUIRED)
  target_include_directories(stemk_headers SYSTEM INTERFACE "${STEMK_${name}_INCLUDE_DIR}")
endfunction()

# Likewise with a library, and STEMK_<NAME>_LIBRARY.
function(stemk_use_library name header library)
  stemk_use_header(${name} ${header})
  find_library(STEMK_${name}_LIBRARY ${library} REQUIRED)
  target_link_libraries(stemk_headers INTERFACE "${STEMK_${name}_LIBRARY}")
endfunction()

# stemk_add_providers(NAME...), with the names of the STEMK_WITH_ macros.
function(stemk_add_providers)
  foreach(name IN LISTS ARGN)
    target_compile_definitions(stemk_headers INTERFACE STEMK_WITH_${name}=1)
    target_link_libraries(stemk_headers INTERFACE ${CMAKE_DL_LIBS})
  endforeach()
  if(CUDA IN_LIST ARGN)
    stemk_use_header(CUDA nvrtc.h PATHS /usr/local/cuda ENV CUDA_PATH PATH_SUFFIXES include)
    stemk_use_header(CUDNN cudnn.h HINTS "${STEMK_CUDA_INCLUDE_DIR}")
  endif()
  # Debian has no usable CMake file for oneDNN or XNNPACK.
  if(ONEDNN IN_LIST ARGN)
    stemk_use_library(ONEDNN dnnl.hpp dnnl)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    target_link_libraries(stemk_headers INTERFACE OpenMP::OpenMP_CXX)
  endif()
  if(XNNPACK IN_LIST ARGN)
    stemk_use_library(XNNPACK xnnpack.h XNNPACK)
    stemk_use_library(PTHREADPOOL pthreadpool.h pthreadpool)
  endif()
  if(EIGEN IN_LIST ARGN)
    if(NOT TARGET Eigen3::Eigen)
      find_package(Eigen3 REQUIRED CONFIG)
    endif()
    target_link_libraries(stemk_headers INTERFACE Eigen3::Eigen)
  endif()
  if(ORT IN_LIST ARGN)
    stemk_use_header(ORT onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  endif()
endfunction()
