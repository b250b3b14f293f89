# Joins the viewer's files into one page, in a header.
block()
  set(viewer ${CMAKE_CURRENT_LIST_DIR}/viewer)
  set(script "")
  foreach(part model panel timeline arena graph page)
    file(READ ${viewer}/${part}.js text)
    string(APPEND script "${text}")
  endforeach()
  file(READ ${viewer}/style.css style)
  file(READ ${viewer}/page.html page)
  string(CONFIGURE "${page}" page @ONLY)
  file(CONFIGURE OUTPUT generated/viewer_page.hpp @ONLY CONTENT [[
#include <string_view>
inline constexpr char viewer_text[] = R"page(@page@)page";
inline constexpr std::string_view viewer_page{viewer_text, sizeof viewer_text - 1};
]])
  file(GLOB parts ${viewer}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
  target_include_directories(troupe-trace PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endblock()
