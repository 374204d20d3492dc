# Use it with the compiler that tuning.md names, and CMake 3.19 or later: cmake -DCMAKE_PROJECT_INCLUDE=FOLDER/tuning.cmake ...
include_guard(GLOBAL)

function(tuning_apply_to_all)
  @SETTINGS@
  set(TUNING_PROFILE "")
  if(TUNING_HAS_PROFILE)
    set(TUNING_PROFILE "-fprofile-use=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tuning.profdata")
  endif()
  tuning_apply_to_folder("${CMAKE_SOURCE_DIR}")
endfunction()

function(tuning_apply_to_folder folder)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(type TARGET ${target} PROPERTY TYPE)
    if(type MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE|OBJECT)_LIBRARY)$")
      tuning_apply_to_target(${target})
    endif()
  endforeach()
  get_property(subfolders DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    tuning_apply_to_folder("${subfolder}")
  endforeach()
endfunction()

function(tuning_apply_to_target target)
  set_property(TARGET ${target} APPEND PROPERTY COMPILE_OPTIONS
    "$<$<COMPILE_LANGUAGE:C,CXX>:SHELL:${TUNING_COMMON} ${TUNING_C}>"
    "$<$<COMPILE_LANGUAGE:Fortran>:SHELL:${TUNING_COMMON} ${TUNING_FORTRAN}>"
    "${TUNING_PROFILE}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS "SHELL:${TUNING_COMMON}")
  if(TUNING_HAS_LAUNCHER)
    cmake_minimum_required(VERSION 3.21)
    foreach(language C CXX)
      set(launcher sh "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tuning-compiler.sh" ${language})
      set_target_properties(${target} PROPERTIES
        ${language}_COMPILER_LAUNCHER "${launcher}" ${language}_LINKER_LAUNCHER "${launcher}")
    endforeach()
  endif()

  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  foreach(source IN LISTS sources)
    get_filename_component(path "${source}" ABSOLUTE BASE_DIR "${folder}")
    get_filename_component(real_path "${path}" REALPATH)
    foreach(number RANGE ${TUNING_SOURCES})
      string(FIND "${real_path}|" "${TUNING_SOURCE_${number}}|" position)
      if(number GREATER 0 AND position GREATER_EQUAL 0)
        set_property(SOURCE "${path}" TARGET_DIRECTORY ${target} APPEND_STRING PROPERTY COMPILE_FLAGS " ${TUNING_FLAGS_${number}}")
      endif()
    endforeach()
  endforeach()
endfunction()

# The flags follow the project's own, so they are added when all of its targets are known.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL tuning_apply_to_all)
